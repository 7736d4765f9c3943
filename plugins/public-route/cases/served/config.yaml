domain: apps.corp.example
