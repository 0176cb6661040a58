"""Any OpenAI-compatible chat endpoint as a `Policy`."""

from mmagent.backends.endpoint.policy import EndpointPolicy

__all__ = ["EndpointPolicy"]
