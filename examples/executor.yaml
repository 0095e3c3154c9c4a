# Custom executors. `squares` runs 40 small Python tasks in one warm process for each agent, and
# each sends its result as a message. `tally` answers every number with the total so far.
#
#   hasched apply examples/executor.yaml --wait
#   hasched status tally                      # shows the task's ID
#   hasched send TASK 20 && hasched send TASK 22
#   hasched messages TASK                     # works for a task of `squares` too
name: squares
kind: batch
instances: 40
parallelism: 10
resources: {cpus: 0.01, mem: 1MiB}
executor:
  shared: true
  resources: {cpus: 0.1, mem: 64MiB}
  command:
    - python3
    - -uc
    - |
      import os
      from hasched.executor import serve

      def square(task):
          os.write(1, b"squaring %d\n" % task.rank)  # one write, as the tasks share stdout
          task.killed.wait(0.5)  # long enough to watch
          task.send(b"%d" % task.rank**2)

      serve(square)
---
name: tally
kind: service
executor:
  resources: {cpus: 0.1, mem: 64MiB}
  command:
    - python3
    - -uc
    - |
      from hasched.executor import serve

      def tally(task):
          total = 0
          for message in task.messages():
              try:
                  total += int(message)
              except ValueError:
                  task.send(b"that is not a whole number")
              else:
                  task.send(b"total %d" % total)

      serve(tally)
