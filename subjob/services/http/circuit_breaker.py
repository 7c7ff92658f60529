"""The circuit breaker that a service's workers share: it pauses them, or stops them during an outage."""

import threading
import time

from subjob.services.http.calls import CallError, CircuitOpenError, HttpLimits

MIN_FAILING_CALLS = 5  # fewer failures may be caused by single records, not by an outage


class CircuitBreaker:
    def __init__(self, limits: HttpLimits) -> None:
        self._limits = limits
        self._lock = threading.Lock()
        self._opened = threading.Event()
        self._reason = ""
        self._last_success_at = self._paused_until = time.monotonic()
        self._failing_calls: set[object] = set()
        self.is_throttled = False  # the circuit opened because the API requested too long a delay

    def wait(self, seconds: float = 0) -> None:
        """Sleep for `seconds`, and until the end of any pause that the API requested."""
        until = time.monotonic() + seconds
        while not self._opened.is_set():
            remaining = max(until, self._paused_until) - time.monotonic()
            if remaining <= 0:
                return
            self._opened.wait(remaining)
        raise CircuitOpenError(self._reason)

    def record_success(self) -> None:
        with self._lock:
            self._last_success_at = time.monotonic()
            self._failing_calls.clear()

    def record_failure(self, call: object, error: CallError) -> None:
        with self._lock:
            self._failing_calls.add(call)
            outage_seconds = time.monotonic() - max(self._last_success_at, self._paused_until)
            if len(self._failing_calls) >= MIN_FAILING_CALLS and outage_seconds > self._limits.down_after:
                self.open_circuit(f"the API is down: {error}")

    def pause(self, seconds: float) -> None:
        """Make every worker wait."""
        with self._lock:
            now, cap = time.monotonic(), self._limits.longest_wait
            if seconds > cap or now - self._last_success_at > cap:
                self.is_throttled = True
                self.open_circuit(f"the API asks to wait for more than {cap:g} s")
            else:
                self._paused_until = max(self._paused_until, now + seconds)

    def open_circuit(self, reason: str) -> None:
        self._reason = self._reason or reason
        self._opened.set()

    def copy_for_endpoint(self) -> CircuitBreaker:
        """Return a breaker for another endpoint. A pause that the API requested still applies."""
        if self.is_throttled:
            return self
        breaker = CircuitBreaker(self._limits)
        breaker._paused_until = self._paused_until
        return breaker
