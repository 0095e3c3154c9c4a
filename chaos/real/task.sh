# Every task of a run. It appends its own start and end to the task log, which is its argument.
# chaos/workload.py describes the variables.
log=$1

note() {
    # A signal to the task's group can end `date` too.
    until now=$(date +%s.%N); do :; done
    echo "$now $HASCHED_TASK_ID $*" >>"$log"
}

finish() {
    trap '' TERM
    note "$1"
    exit "$2"
}

stop() {
    trap '' TERM
    sleep "$CHAOS_STOP_SECONDS"
    finish signalled 143
}

trap stop TERM
job=$HASCHED_JOB${HASCHED_NAMESPACE:+@$HASCHED_NAMESPACE}
note started $$ "$job" "$HASCHED_RUN" "$HASCHED_RANK" "$CHAOS_REVISION"

if [ $((HASCHED_RANK % 2)) -eq 0 ] && [ "$HASCHED_ATTEMPT" -le "$CHAOS_FAILURES" ]; then
    sleep "${CHAOS_SECONDS:-0}"
    finish failed 1
fi

# In the background, because a shell runs no trap while it waits for a command.
sleep "${CHAOS_SECONDS:-604800}" &
wait $! || stop
while [ -n "$CHAOS_GATE" ] && [ ! -e "$CHAOS_GATE" ]; do
    sleep 0.2 &
    wait $! || stop
done
finish succeeded 0
