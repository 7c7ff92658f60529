"""Reaching a Prefect server: the configured one, that of `subjob serve`, or a temporary one."""
