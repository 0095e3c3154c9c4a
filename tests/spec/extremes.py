"""Keys at their limits, by what is extreme about them. `extreme_job` makes a job of each."""

from hasched.spec import values
from hasched.spec.dependencies import MAX_DEPENDENCIES
from hasched.spec.job import MAX_DATA_ITEMS, MAX_PRIORITY, MAX_RETRIES, MAX_SECRETS
from hasched.spec.params import MAX_PARAMS
from hasched.spec.sections.gang import MAX_GANG_SIZE
from hasched.spec.values import MAX_RESOURCES

LONGEST, SHORTEST = "36500d", "1ms"
MOST = values.MAX_INSTANCES
NAME = "n" * values.MAX_NAME_LENGTH
LONG_TEXT = "x" * values.MAX_TEXT_BYTES
ODD_TEXT = "\x1b[2J<b>'\"\\ $(A) %s {0} \u202e\U0001f3a8\n"
PATH = "/" + "p" * (values.MAX_LINE_BYTES - 1)
EXECUTOR = {"command": None, "executor": {"command": "work"}}


def numbered(prefix, count):
    return [f"{prefix}{number}" for number in range(count)]


def health(time, failures):
    times = dict.fromkeys(("interval", "timeout", "grace"), time)
    return {"health": {"command": ODD_TEXT, "failures": failures, **times}}


def cron(line, **keys):
    return {"schedule": {"cron": line, **keys}}


EXTREMES = {
    "longest names": {"name": NAME, "user": NAME, "role": NAME, "ports": [NAME]},
    "longest namespace": {"name": NAME, "namespace": "n" * 63, "preemptible": True},
    "no instances": {"instances": 0},
    "most instances": {"instances": MOST, "priority": MAX_PRIORITY},
    "most of a batch": {"instances": MOST, "parallelism": MOST, "retries": MAX_RETRIES},
    "one at a time": {"instances": MOST, "parallelism": 1, "priority": -MAX_PRIORITY},
    "longest command": {"command": LONG_TEXT, "workdir": PATH},
    "most words": {"command": ["$(A)"] * values.MAX_WORDS, "env": {"A": "x" * 200}},
    "odd text": {
        "command": ["echo", ODD_TEXT, ""],
        "env": {"A": ODD_TEXT, "b.c-d": ""},
        "labels": {"<b> \u202e\x85": ODD_TEXT, "env:HASCHED_RANK": "7"},
        "workdir": "a b/'\"$(x)",
    },
    "most variables": {
        "env": dict.fromkeys(numbered("V", values.MAX_VARIABLES), "x"),
        "labels": dict.fromkeys(numbered("l", values.MAX_LABELS), "x"),
        "secrets": dict.fromkeys(numbered("S", MAX_SECRETS), NAME),
    },
    "least resources": {"resources": {"cpus": 0.001, "mem": 0.001, "disk": 0.001}},
    "most resources": {
        "resources": dict.fromkeys(
            ["cpus", "mem", "disk", "gpus", *numbered("r", MAX_RESOURCES - 4)], values.MAX_AMOUNT
        )
    },
    "most ports": {"ports": numbered("p", values.MAX_PORTS)},
    "outermost ports": {"ports": {"low": 1, "high": 65_535}, "health": {"http": PATH}},
    "most fetches": {"fetch": [{"uri": PATH, "output_file": PATH[1:]}, *numbered("/f", 99)]},
    "largest container": {
        "command": None,
        "container": {
            "image": PATH[1:],
            "args": [ODD_TEXT] * values.MAX_WORDS,
            "ports": {"low": 1, "high": "65535/udp"},
            "mounts": [f"/m:{path}" for path in numbered("/m", 100)],
        },
    },
    "most files": {
        "files": {
            "p" * 255: {"text": ODD_TEXT, "executable": True},
            "-a b/'\"$(x)": {"secret": NAME},
            **dict.fromkeys(numbered("f/", 98), ""),
        }
    },
    "no limits": {"limits": {"cpus": "unlimited", "mem": 10**9}, "resources_from": "unreserved"},
    "most port labels": {
        "ports": ["dns"],
        "discovery": {
            "dns": {"protocol": "tcp+udp", "labels": dict.fromkeys(numbered("l", 100), ODD_TEXT)}
        },
    },
    "most constraints": {
        "constraints": [
            "rack in a," + ",".join(numbered("r", 999)),
            f"rack max {MOST}",
            *["hostname not like " + ",".join(["*?" * 127 + "z", "[z-a]", "[!]"] * 3)] * 30,
        ],
        "placement": f"spread by {NAME}",
    },
    "most needs": {"needs": [{"job": j, "restart": True} for j in numbered("s", MAX_DEPENDENCIES)]},
    "shortest times": {"replace_after": 0, "stop_grace": 0, **health(SHORTEST, 1)},
    "longest times": {"replace_after": LONGEST, "stop_grace": LONGEST, **health(LONGEST, MOST)},
    "slowest traffic": {
        "ports": ["http"],
        "ready": {"https": PATH, "interval": LONGEST, "timeout": "1m", "failures": MOST},
        "stop_delay": "1h",
    },
    "largest group": {
        "init": [{"name": n, "command": [ODD_TEXT]} for n in ["n" * 63, *numbered("i", 15)]],
        "sidecars": [
            {"name": name, "command": ODD_TEXT, **health(SHORTEST, 1)} for name in numbered("s", 16)
        ],
    },
    "shortest timeout": {"timeout": SHORTEST, "retries": MAX_RETRIES},
    "longest timeout": {"timeout": LONGEST},
    "most volumes": {
        "volumes": [
            {"path": path, "size": values.MAX_AMOUNT} for path in [NAME, *numbered("v", 31)]
        ]
    },
    "hastiest update": {
        "update": {"deadline": SHORTEST, "min_ready": SHORTEST, "rollback": True, "max_surge": MOST}
    },
    "slowest update": {
        "update": {
            "deadline": LONGEST,
            "min_ready": LONGEST,
            "canary": MOST,
            "max_unavailable": MOST,
        }
    },
    "largest gang": {"instances": MAX_GANG_SIZE, "gang": {"ends_with": MAX_GANG_SIZE - 1}},
    "busiest cron": cron("* * * * *", overlap="allow", missed="run-all"),
    "restless cron": cron("* * * * *", overlap="replace", timezone="Pacific/Apia"),
    "rarest cron": cron("0 0 */28 2 1#5", overlap="queue"),
    "cron in a skipped hour": cron("* 2 * 3 0#2", timezone="America/New_York"),
    "shortest interval": {"schedule": {"every": 1, "from": "1900-01-01", "start_deadline": 1}},
    "longest interval": {
        "schedule": {"every": "100y", "until": "2999-12-31", "start_deadline": LONGEST},
        "expire_after": LONGEST,
    },
    "soonest expiry": {"timeout": 1, "expire_after": SHORTEST},
    "steepest backoff": {"backoff": {"first": SHORTEST, "max": LONGEST, "factor": 100}},
    "most predecessors": {"after": numbered("b", MAX_DEPENDENCIES)},
    "most parameters": {"params": dict.fromkeys(numbered("P", MAX_PARAMS), ODD_TEXT)},
    "longest data": EXECUTOR | {"data": LONG_TEXT},
    "longest bytes": EXECUTOR | {"data_base64": "/" * values.MAX_TEXT_BYTES},
    "most data": EXECUTOR | {"instances": None, "data_per_rank": ["x"] * MAX_DATA_ITEMS},
    "largest executor": {
        "command": None,
        "executor": {"command": [LONG_TEXT], "shared": True, "resources": {"mem": 10**9}},
    },
}


def extreme_job(name):
    keys = EXTREMES[name]
    of_batch = {
        "params",
        "parallelism",
        "retries",
        "timeout",
        "gang",
        "schedule",
        "after",
    } & keys.keys()
    return {"name": "job", "kind": "batch" if of_batch else "service", "command": "run"} | keys
