"""One replica, as standby and as leader. It joins the election, the log and Mesos."""
