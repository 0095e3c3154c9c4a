"""The production replica on a virtual clock, with simulated ZooKeeper, network and Mesos.

Everything that happens follows from the seed, so a failure replays exactly.
"""
