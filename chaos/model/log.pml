/*
 * The fence, the log and its compaction: ha/log/fence.py, ha/log/log.py and ha/log/compaction.py.
 *
 * Bounds: 2 replicas, which start at any time; 3 epochs; 3 entries after entry 0; any number of
 * snapshots, lost requests and lost replies; 1 append that ZooKeeper applies at any later time.
 *
 * Abstracted: a standby may raise the epoch at any moment (election.pml has the transaction).
 * A commit is one entry, whose content is its number and its writer's epoch. A snapshot is one
 * chunk, and stands for the entries up to its position. Compaction's writes are all answered.
 * The read that tells whose entry a resent append has met is made along with the append. Reads
 * are current: one from a lagging server is a read that was made earlier. A replica that freezes
 * or dies is one that takes no more steps.
 *
 * Wrong variants:
 *   NO_FENCE              writes do not check the epoch
 *   NO_PREDECESSOR_CHECK  an append does not check that the entry before it exists
 *   NO_READER_CHECK       a reader that finds no next entry does not look for its own
 *   DELETE_NEWEST         compaction also deletes the entry at the snapshot's position
 *   READ_BEFORE_EPOCH     a new leader has read to the end before raising the epoch, not after
 */
#include "checks.pml"

#define REPLICAS 2
#define EPOCHS 3
#define ENTRIES 3

property(OneWriter);    /* only the latest epoch appends */
property(NothingLost);  /* a confirmed entry is the one that every replica gets under its number */
property(CaughtUp);     /* a reader that concludes that it is at the log's end is right */
property(WholeLog);     /* a replica starts to lead with every entry of the earlier epochs */
property(Loadable);     /* the snapshot's chunk and entry are there, and so is the newest entry */

/* ZooKeeper */
byte epoch;
byte entry[ENTRIES + 2];  /* the writer's epoch, or 0 while there is no such znode */
bit chunk[ENTRIES + 1];   /* by the position of its snapshot */
byte snapshot;
bit initialised;

/* Each replica's memory */
byte position[REPLICAS], leads[REPLICAS];
#define here position[_pid]

/* An append that is still on its way */
byte late_number, late_epoch;
bit was_late;

/* Known only to the properties */
byte newest, first_writer[ENTRIES + 1];

#define SEED 255
#define STORED 1
#define EXISTS 2
#define REFUSED 3

#ifdef NO_FENCE
#define fenced(mine) true
#else
#define fenced(mine) (epoch == mine)
#endif

#ifdef NO_PREDECESSOR_CHECK
#define follows(number) true
#else
#define follows(number) entry[number - 1]
#endif

#ifdef NO_READER_CHECK
#define still_there(number) true
#else
#define still_there(number) entry[number]
#endif

#ifdef DELETE_NEWEST
#define needless(number, at) (number <= at)
#else
#define needless(number, at) (number < at)
#endif

inline transact(number, mine, outcome) {
    if
    :: fenced(mine) && follows(number) && !entry[number] ->
        require(OneWriter, mine == epoch);
        entry[number] = mine;
        if :: number > newest -> newest = number; first_writer[number] = mine :: else fi;
        outcome = STORED
    :: fenced(mine) && follows(number) && entry[number] -> outcome = EXISTS
    :: else -> outcome = REFUSED
    fi
}

active [REPLICAS] proctype Replica() {
    byte mine, outcome;
    bit behind;

load:
    atomic { initialised -> here = snapshot }
    if
    :: atomic { !chunk[here] -> printf("a chunk goes before it is read"); here = 0; goto load }
    :: chunk[here]
    fi;

catch_up:
    do
    :: d_step { entry[here + 1] -> here++; require(NothingLost, entry[here] == first_writer[here]) }
    :: atomic { !entry[here + 1] -> behind = here < newest; break }
    od;
    atomic {
        if
        :: !still_there(here) ->
            witness(behind && mine == epoch, "compaction has overtaken a takeover's winner");
            behind = false; here = 0; goto load
        :: else ->
            require(CaughtUp, !behind); behind = false;
            if :: mine -> goto lead :: else fi
        fi
    }

stand_by:
    atomic {
        if
        :: goto catch_up
        :: epoch < EPOCHS && (epoch > 0 || _pid == 0) ->  /* the replicas are alike at first */
            epoch++; mine = epoch;
#ifndef READ_BEFORE_EPOCH
            goto catch_up
#endif
        fi
    }

lead:
    atomic { require(WholeLog, mine != epoch || here == newest); leads[_pid] = mine }
    do
    :: d_step { here < ENTRIES -> transact(here + 1, mine, outcome); outcome = 0 }  /* no reply */
    :: d_step {
            here < ENTRIES && !was_late ->
            was_late = true; late_number = here + 1; late_epoch = mine
        }
    :: atomic {
            here < ENTRIES ->
            transact(here + 1, mine, outcome);
            if
            :: outcome == STORED || (outcome == EXISTS && entry[here + 1] == mine) ->
                witness(outcome == EXISTS, "a resent append finds itself stored");
                witness(mine == EPOCHS && snapshot > 0, "the last epoch appends after a snapshot");
                here++; outcome = 0;
                require(NothingLost, first_writer[here] == mine)
            :: else ->
                witness(first_writer[here + 1] == mine, "a deposed leader's append was stored");
                leads[_pid] = 0; mine = 0; outcome = 0; goto stand_by
            fi
        }
    :: atomic { leads[_pid] = 0; mine = 0; goto stand_by }  /* a handover, or a write's deadline */
    od
}

/* That of whichever replica leads. It runs beside that replica's appends. */
active proctype Compaction() {
    byte mine, at, number;

    d_step { entry[0] = SEED; chunk[0] = true; initialised = true }
    do
    :: atomic {
            if
            :: leads[0] && fenced(leads[0]) && position[0] > snapshot -> number = 0
            :: leads[1] && fenced(leads[1]) && position[1] > snapshot -> number = 1
            fi;
            mine = leads[number]; at = position[number]; number = 0;
            chunk[at] = true
        }
        d_step {
            witness(!fenced(mine), "a snapshot is left unfinished");
            if :: fenced(mine) -> snapshot = at :: else fi
        }
        d_step {
            for (number : 0 .. ENTRIES) {
                if :: fenced(mine) && number != at -> chunk[number] = false :: else fi
            }
            require(Loadable, chunk[snapshot]);
            number = 0
        }
        do
        :: d_step {
                fenced(mine) && needless(number, at) ->
                do :: needless(number + 1, at) && !entry[number] -> number++ :: else -> break od;
                entry[number] = 0; number++;
                require(Loadable, entry[snapshot] && entry[newest])
            }
        :: atomic { mine = 0; at = 0; number = 0; break }
        od
    od
}

active proctype Network() {
    byte outcome;
    do
    :: d_step {
            late_number ->
            witness(late_epoch == epoch && first_writer[late_number] && !entry[late_number],
                    "a late copy of an append arrives after its entry was compacted");
            transact(late_number, late_epoch, outcome);
            witness(outcome == STORED, "a late append is stored");
            witness(late_epoch < epoch, "a late append meets the fence");
            late_number = 0; late_epoch = 0; outcome = 0
        }
    od
}
