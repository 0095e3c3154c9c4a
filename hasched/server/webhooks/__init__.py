"""The leader sends stored events to webhooks. docs/webhooks.md says what a receiver can rely on."""
