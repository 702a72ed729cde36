"""The relay: joins the two ends of each terminal and forwarded port. It pairs them in memory, so run exactly one."""
