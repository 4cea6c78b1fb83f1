"""What end-to-end tests share: seeded checkpoints and adapters, the oracle, processes and a client."""
