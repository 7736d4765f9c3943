level: restricted
