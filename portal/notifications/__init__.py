"""From the outbox to people: `routing` says where each notice goes, and `sending` takes it there."""
