module rollcage.dev/agent

go 1.25
