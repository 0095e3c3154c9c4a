/*
 * One batch rank with no retries, on a Mesos that the fence does not reach: ha/replica/leader.py,
 * ha/mesos/subscription.py, scheduler/tasks/updates.py and scheduler/tasks/unknown.py.
 *
 * Bounds: 3 epochs, whose leaders may all be alive at once; 4 subscriptions; 3 attempts.
 *
 * Abstracted: the store is one record that a fenced write replaces, and that a new leader reads
 * whole (log.pml shows that). There is one master, which never wrongly says "not found", so second
 * opinions and confirmations are left out. It handles a stream's calls in any order, or never.
 * A task has one update, its last, which is sent again until it is acknowledged; Mesos then
 * forgets the task. A leader that freezes or dies is one that takes no more steps.
 *
 * Wrong variants:
 *   NO_WRITE_BEFORE       no fenced write before SUBSCRIBE (it only spares the true leader a cut)
 *   NO_WRITE_AFTER        no fenced write after SUBSCRIBED
 *   LAUNCH_BEFORE_COMMIT  a launch is sent before its attempt is stored
 *   ACK_BEFORE_COMMIT     an update is acknowledged before it is stored
 *   TRUST_LAUNCH_STREAM   "not found" is believed on the stream that the launch was sent on
 */
#include "checks.pml"

#define EPOCHS 3
#define STREAMS 4
#define ATTEMPTS 3

property(NoDoubleStart);  /* the rank starts at most once */
property(NothingLost);    /* an update that Mesos takes as acknowledged is stored */

/* Each attempt is a bit, so a byte is a set of them. */
typedef Record {
    byte attempts, finished;
    byte holder, launch_stream
}

/* ZooKeeper */
byte epoch;
Record stored;

/* Mesos, and the calls that wait on its latest stream. It refuses those on any other. */
byte latest, subscriber;
byte live, starts;
byte launches, questions, acknowledgements;

/* The next event on each leader's stream, which can still be read after Mesos has closed it */
byte update[EPOCHS], not_found[EPOCHS];

byte attempts_made;

#define mine (_pid + 1)
#define send(calls, attempt) calls = calls | (stream == latest -> attempt : 0)

#ifdef TRUST_LAUNCH_STREAM
#define may_yet_arrive false
#else
#define may_yet_arrive (known.launch_stream == stream)
#endif

inline copy(from, to) {
    to.attempts = from.attempts; to.finished = from.finished;
    to.holder = from.holder; to.launch_stream = from.launch_stream
}

/* These two block for ever if the leader is deposed. */
inline fenced_write() { epoch == mine }
inline commit() { d_step { fenced_write(); copy(known, stored) } }

active [EPOCHS] proctype Leader() {
    Record known;
    byte stream, task;

    d_step { epoch == mine - 1 -> epoch++; copy(stored, known) }
subscribe:
#ifndef NO_WRITE_BEFORE
    fenced_write();
#endif
    atomic {
        latest < STREAMS ->
        witness(epoch != mine && subscriber == epoch && live,
                "a deposed leader takes the stream while a task runs");
        latest++; stream = latest; subscriber = mine;
        launches = 0; questions = 0; acknowledgements = 0;
        update[_pid] = 0; not_found[_pid] = 0
    }
#ifndef NO_WRITE_AFTER
    fenced_write();
#endif
    do
    :: d_step {
            !known.holder && !known.finished && attempts_made < ATTEMPTS ->
            known.holder = 1 << attempts_made; attempts_made++;
            known.attempts = known.attempts | known.holder;
            known.launch_stream = stream
        }
#ifdef LAUNCH_BEFORE_COMMIT
        send(launches, known.holder); commit()
#else
        commit(); send(launches, known.holder)
#endif
    :: d_step { known.holder -> send(questions, known.holder) }
    :: d_step { update[_pid] -> task = update[_pid]; update[_pid] = 0 }
#ifdef ACK_BEFORE_COMMIT
        send(acknowledgements, task);
#endif
        if
        :: d_step {
                (task & known.attempts) && !(task & known.finished) ->
                known.finished = known.finished | task;
                known.holder = (known.holder == task -> 0 : known.holder)
            }
            commit()
        :: else  /* A repeat or a stray changes nothing, so no write tests the fence. */
        fi;
        d_step { send(acknowledgements, task); task = 0 }
    :: d_step { not_found[_pid] -> task = not_found[_pid]; not_found[_pid] = 0 }
        if
        :: atomic { task == known.holder && may_yet_arrive -> task = 0; goto subscribe }
        :: d_step { task == known.holder && !may_yet_arrive -> known.holder = 0; task = 0 }
            commit()
        :: atomic { task != known.holder -> task = 0 }
        fi
    :: goto subscribe  /* the stream broke, or was taken */
    od
}

#define stream_is_clear (!update[subscriber - 1] && !not_found[subscriber - 1])

/* What Mesos does about one attempt */
active [ATTEMPTS] proctype Mesos() {
    byte task = 1 << (_pid - EPOCHS);
    do
    :: d_step {
            launches & task ->
            launches = launches & ~task; live = live | task; starts++;
            require(NoDoubleStart, starts == 1);
            witness(task == 1 << (ATTEMPTS - 1), "the rank starts at its last attempt");
            witness(subscriber != epoch, "a deposed leader's launch starts")
        }
    :: d_step { (live & task) && stream_is_clear -> update[subscriber - 1] = task }
    :: d_step {
            (questions & task) && !(live & task) && stream_is_clear ->
            witness(launches & task, "an answer overtakes its launch");
            questions = questions & ~task; not_found[subscriber - 1] = task
        }
    :: d_step {
            acknowledgements & live & task ->
            require(NothingLost, stored.finished & task);
            witness(subscriber == EPOCHS && task == 1 && stored.launch_stream == 1,
                    "the last leader acknowledges a task of the first stream");
            acknowledgements = acknowledgements & ~task; live = live & ~task
        }
    od
}
