"""Three tasks for Yelp's task_processing: one finishes, one fails, and one is killed."""

import json
import sys
from pathlib import Path

from task_processing.task_processor import TaskProcessor

COMMANDS = {
    "sum": f"seq 100 | awk '{{ sum += $1 }} END {{ print sum }}' > {Path('sum').absolute()}",
    "fail": "exit 3",
    "sleep": "sleep 300",
}

processor = TaskProcessor()
processor.load_plugin(provider_module="task_processing.plugins.mesos")
executor = processor.executor_from_config("mesos_task", {"mesos_address": sys.argv[1], "role": "*"})
for name, command in COMMANDS.items():
    executor.run(executor.TASK_CONFIG_INTERFACE(name=name, cmd=command, containerizer="MESOS"))

outcomes = {}
while len(outcomes) < len(COMMANDS):
    event = executor.get_event_queue().get(timeout=120)
    if event.kind != "task":
        continue
    name = event.task_id.partition(".")[0]
    if event.terminal:
        outcomes[name] = event.platform_type
    elif (name, event.platform_type) == ("sleep", "running"):
        executor.kill(event.task_id)
executor.stop()
print(json.dumps({"outcomes": outcomes, "driver": type(executor.driver).__module__}))
