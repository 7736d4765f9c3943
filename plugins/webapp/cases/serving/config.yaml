registry: mirror.example
