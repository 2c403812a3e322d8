"""What the Docker and process runtimes share. A sandbox is a container or a process group."""
