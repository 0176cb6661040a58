"""The Python tool: a notebook for each episode, in a process that the kernel confines."""

from mmagent.tools.python.tool import PythonTool

__all__ = ["PythonTool"]
