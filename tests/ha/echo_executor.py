"""An executor as pymesos's users write them. It answers messages, and reports a task's own data."""

from pymesos import Executor, MesosExecutorDriver, decode_data, encode_data


class Echo(Executor):
    def registered(self, driver, executor_info, *_):
        self.source = executor_info.source

    def reregistered(self, driver, _):
        # The agent answers 503 until it has recovered, so this update has to be retried.
        driver.sendStatusUpdate(
            {"task_id": self.task_id, "state": "TASK_RUNNING", "message": "back"}
        )

    def launchTask(self, driver, task):  # noqa: N802
        self.task_id = task.task_id
        status = {"task_id": task.task_id, "state": "TASK_RUNNING", "message": self.source}
        driver.sendStatusUpdate(status | {"data": task.data, "labels": task.labels})

    def launchTaskGroup(self, driver, tasks):  # noqa: N802
        for task in tasks:
            status = {"task_id": task.task_id, "state": "TASK_FINISHED"}
            driver.sendStatusUpdate(status | {"message": f"one of {len(tasks)}"})

    def frameworkMessage(self, driver, message):  # noqa: N802
        driver.sendFrameworkMessage(encode_data(b"echo " + decode_data(message)))

    def killTask(self, driver, task_id):  # noqa: N802
        driver.sendStatusUpdate({"task_id": task_id, "state": "TASK_KILLED"})
        driver.stop()


MesosExecutorDriver(Echo(), use_addict=True).run()
