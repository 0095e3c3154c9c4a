import io
import json
from dataclasses import dataclass

from hasched.imports.marathon.conversion import import_apps
from hasched.imports.writing import as_job_file
from hasched.spec.files import load_jobs


@dataclass
class Outcome:
    jobs: dict
    lost: list
    noted: list
    text: str

    @property
    def job(self):
        [job] = self.jobs.values()
        return job


def imported(data, importer=import_apps):
    """The jobs are read back from the printed YAML, as `hasched apply` would read them."""
    imports = importer(io.BytesIO(json.dumps(data).encode()))
    text = as_job_file(imports)
    jobs = load_jobs(io.BytesIO(text.encode())) if any(each.job for each in imports) else []
    remarks = [remark for each in imports for remark in each.remarks]
    return Outcome(
        {job.name: job for job in jobs},
        [remark.field for remark in remarks if remark.is_loss],
        [remark.field for remark in remarks if not remark.is_loss],
        text,
    )


def app(**fields):
    return imported({"id": "/web", "cmd": "./serve"} | fields)


def docker_app(docker=(), container=(), **fields):
    section = {"docker": {"image": "shop/web:1"} | dict(docker)} | dict(container)
    return imported({"id": "/web", "container": section} | fields)
