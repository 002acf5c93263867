def start_up_seconds():
    return 1e9
