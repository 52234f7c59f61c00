name: scenewise  # so that a newer download, in any directory, finds the same volume

# One camera. See docs/container.md.
services:
  porch:
    build:
      context: .
      dockerfile: Containerfile
    image: localhost/scenewise
    hostname: porch  # the camera's name, unless its settings give another
    ports: ["8080:8080"]
    volumes: ["porch:/var/lib/scenewise"]
    restart: unless-stopped
    stop_grace_period: 30s
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

volumes:
  porch:
