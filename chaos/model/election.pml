/*
 * The takeover transaction, and how a replica learns that it has won: ha/election/election.py and
 * ha/replica/replica.py.
 *
 * Bounds: 3 replicas, 3 epochs, and 2 faults in all: an expired session, a restart, or a takeover
 * that ZooKeeper applies at any later time.
 *
 * Abstracted: there are no clocks, so a standby may try at any moment, which covers every signal
 * and the beat. A survey is one read. A takeover's reply is never used, so losing it is no fault.
 * A replica's successive candidate nodes share one name, which lets more takeovers pass than would.
 *
 * Wrong variants:
 *   NO_EPOCH_VERSION  the takeover raises the epoch from any version
 *   FORGET_LED        a replica does not remember the last epoch that it led
 */
#include "checks.pml"

#define REPLICAS 3
#define EPOCHS 3
#define FAULTS 2
#define NOBODY REPLICAS

property(RisesOnce);  /* however many standbys react to one epoch's end, one succeeds */
property(LedOnce);    /* no epoch is led twice, so no task ID is made twice */

/* ZooKeeper */
byte epoch;
byte named = NOBODY;  /* by the epoch's znode */
bit candidate[REPLICAS];

/* A takeover that is still on its way */
byte late_from = NOBODY, late_seen, late_victim;

byte faults;

/* Known only to the properties */
bit ended[EPOCHS + 1], led[EPOCHS + 1];

#ifdef NO_EPOCH_VERSION
#define unmoved(seen) true
#else
#define unmoved(seen) (epoch == seen)
#endif

inline take_over(who, seen, victim) {
    if
    :: candidate[who] && (victim == NOBODY || candidate[victim]) && unmoved(seen) &&
       epoch < EPOCHS ->
        require(RisesOnce, !ended[seen]);
        ended[seen] = true;
        if :: victim != NOBODY -> candidate[victim] = false :: else fi;
        epoch++;
        named = who
    :: else ->
        witness(candidate[who] && epoch != seen, "a takeover loses a race");
        witness(!candidate[who] && epoch == seen, "a takeover comes after its session's end")
    fi
}

active [REPLICAS] proctype Replica() {
    byte last_led, seen, victim;
    do
    :: d_step { !candidate[_pid] && named != _pid -> candidate[_pid] = true }
    :: d_step {
            candidate[_pid] && named != _pid ->
            seen = epoch;
            victim = (named != NOBODY && candidate[named] -> named : NOBODY)
        }
        atomic {
            if
            :: d_step { take_over(_pid, seen, victim) }
            :: faults < FAULTS && late_from == NOBODY ->
                faults++; late_from = _pid; late_seen = seen; late_victim = victim
            fi;
            seen = 0; victim = 0
        }
    :: d_step {
            candidate[_pid] && named == _pid && epoch > last_led ->
            require(LedOnce, !led[epoch]);
            led[epoch] = true;
            witness(epoch > 2 && !led[epoch - 1], "a winner is deposed before it has led");
#ifndef FORGET_LED
            witness(last_led > 0, "a deposed leader leads again");
            last_led = epoch
#endif
        }
    :: d_step {  /* Its epoch is over, so it gives up that node and joins anew. */
            named == _pid && (epoch == last_led || !candidate[_pid]) ->
            named = NOBODY; candidate[_pid] = false
        }
    :: d_step { faults < FAULTS && candidate[_pid] -> faults++; candidate[_pid] = false }
    :: d_step {  /* A restart brings a new start ID, which the epoch's znode does not name. */
            faults < FAULTS && late_from != _pid ->
            faults++; last_led = 0; candidate[_pid] = false;
            named = (named == _pid -> NOBODY : named)
        }
    od
}

active proctype Network() {
    do
    :: d_step {
            late_from != NOBODY ->
            take_over(late_from, late_seen, late_victim);
            witness(named == late_from && epoch == late_seen + 1, "a late takeover wins");
            late_from = NOBODY; late_seen = 0; late_victim = 0
        }
    od
}
