# Answers each request with its PID and its volume's data. Hundreds run at once, so it is no Python.
use Socket;
if (-d "data" && !-s "data/first") {
    open(my $file, ">", "data/first") or die $!;
    print $file $ENV{MESOS_TASK_ID};
}
$SIG{PIPE} = "IGNORE";
socket(my $server, PF_INET, SOCK_STREAM, 0) or die $!;
setsockopt($server, SOL_SOCKET, SO_REUSEADDR, 1);
# A check from Mesos dials 127.0.0.1, and clients dial the agent's own loopback address.
socket(my $local, PF_INET, SOCK_STREAM, 0) or die $!;
setsockopt($local, SOL_SOCKET, SO_REUSEADDR, 1);
my @listeners = $ENV{HOST} eq "127.0.0.1" ? ([$local, "127.0.0.1"]) : ([$local, "127.0.0.1"], [$server, $ENV{HOST}]);
my $all = "";
for (@listeners) {
    bind($_->[0], sockaddr_in($ARGV[0], inet_aton($_->[1]))) && listen($_->[0], 16) or die $!;
    vec($all, fileno($_->[0]), 1) = 1;
}
while (select(my $ready = $all, undef, undef, undef)) {
    for my $listener (grep { vec($ready, fileno($_->[0]), 1) } @listeners) {
        accept(my $client, $listener->[0]) or next;
        while (my $line = <$client>) { last if $line eq "\r\n" }
        my $file;
        my $data = open($file, "<", "data/first") ? <$file> : "";
        print $client "HTTP/1.0 200 OK\r\n\r\n$$ $data";
    }
}
