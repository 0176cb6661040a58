"""The adapter that makes SmolVLM-256M an agent. Its card is README.md."""

from pathlib import Path

NAME = "starter"
FOLDER = Path(__file__).parent
