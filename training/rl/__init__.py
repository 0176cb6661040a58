"""Reinforcement learning with TRL's GRPOTrainer, on rollouts from the agent's own loop."""
