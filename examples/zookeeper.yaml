# A ZooKeeper ensemble of three. The members find each other through HASCHED_PEERS_<PORT>, and each
# keeps its host, its ports and its data. The agents need Debian's zookeeper package, and bash.
#
#   hasched apply examples/zookeeper.yaml --wait
#   hasched volumes zk                        # each member's host and ports
#   hasched restart zk --wait                 # one member at a time, in rank order
#   hasched stop zk --rank 1                  # for maintenance; the other two keep the quorum
#   hasched start zk --rank 1
#   hasched delete zk --purge
name: zk
kind: service
instances: 3
constraints: [hostname unique]
resources: {cpus: 0.5, mem: 384MiB}
ports: [client, quorum, election]
volumes: [{path: data, size: 256MiB}]
env:
  CLASSPATH: /usr/share/java/zookeeper.jar:/usr/share/java/slf4j-simple.jar
command: [bash, start]
files:
  zoo.cfg: |
    dataDir=data
    tickTime=500
    initLimit=40
    syncLimit=20
    maxSessionTimeout=60000
    preAllocSize=4096
    autopurge.purgeInterval=1
    admin.enableServer=false
  start: |
    set -eu
    IFS=, read -ra quorum <<< "$HASCHED_PEERS_QUORUM"
    IFS=, read -ra election <<< "$HASCHED_PEERS_ELECTION"
    for rank in "${!quorum[@]}"; do
      # A member that has lost its volumes has an empty entry. It still counts towards the quorum.
      address=${quorum[rank]:-unknown.invalid:1} port=${election[rank]:-2}
      echo "server.$((rank + 1))=$address:${port##*:}"
    done >> zoo.cfg
    printf 'clientPortAddress=%s\nclientPort=%s\n' "$HASCHED_HOST" "$PORT_CLIENT" >> zoo.cfg
    echo "$((HASCHED_RANK + 1))" > data/myid
    exec java -Xmx192m -XX:+UseSerialGC org.apache.zookeeper.server.quorum.QuorumPeerMain zoo.cfg
  # Only a member of a quorum reports a mode.
  in-quorum: |
    exec 3<> "/dev/tcp/$HASCHED_HOST/$PORT_CLIENT" && echo srvr >&3 && grep -q '^Mode:' <&3
# With `health` instead, members that wait for a quorum would be stopped.
ready: {command: bash in-quorum, interval: 1s}
update: {min_ready: 3s}
stop_delay: 0  # ZooKeeper's clients move to another member by themselves
