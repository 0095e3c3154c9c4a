# From the top of the source tree: docker build -f deploy/docker/Dockerfile -t hasched .

FROM python:3.11-slim AS build
COPY pyproject.toml README.md LICENSE /src/
COPY hasched /src/hasched
RUN python3 -m venv /opt/hasched && /opt/hasched/bin/pip install --no-cache-dir /src

FROM python:3.11-slim
RUN useradd --uid 8470 --no-create-home --shell /usr/sbin/nologin hasched
COPY --from=build /opt/hasched /opt/hasched
ENV PATH=/opt/hasched/bin:$PATH
# A number, so that an orchestrator can tell that it is not root.
USER 8470
EXPOSE 8470
# With no shell in between, SIGTERM reaches the replica, which then hands over.
ENTRYPOINT ["hasched"]
CMD ["serve"]
