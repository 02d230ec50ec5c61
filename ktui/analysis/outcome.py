from ktui.core.outcome import reported_ms as reported_ms
