"""Every fast path that depends on the device. Each is tested against its plain form."""
