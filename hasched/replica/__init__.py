"""One replica, as standby and as leader. It joins the core, the store and Mesos.

All of it runs on one event loop, and reaches the world only through `surroundings`.
"""
