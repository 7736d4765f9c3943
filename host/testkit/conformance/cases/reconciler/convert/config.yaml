field: actions
