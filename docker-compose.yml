# POSTGRES_PASSWORD=... STUDY_DASHBOARD_PASSWORD=... docker compose up --build --scale worker=4
services:
  db:
    image: postgres:17
    user: postgres
    command: postgres -c max_connections=500
    environment:
      POSTGRES_USER: study
      POSTGRES_DB: study
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "study"]
      interval: 2s
      retries: 30
    restart: unless-stopped

  worker:
    build: .
    command: python -m study.launch --workers 1 ${STUDY_ARGS:---n-trials 200}
    environment:
      STUDY_STORAGE: postgresql://study@db:5432/study
      # Outside the URL, a password needs no percent-encoding.
      PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
      OMP_NUM_THREADS: "1"
    volumes:
      - cache:/home/study/.cache
    depends_on:
      db:
        condition: service_healthy
    init: true
    stop_grace_period: 15s
    restart: on-failure:3

  dashboard:
    build: .
    command: python -m study.dashboard --host 0.0.0.0 --port 8080
    environment:
      STUDY_STORAGE: postgresql://study@db:5432/study
      PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
      STUDY_DASHBOARD_PASSWORD: ${STUDY_DASHBOARD_PASSWORD:?choose a password for the dashboard}
    ports:
      - 127.0.0.1:8080:8080
    depends_on:
      db:
        condition: service_healthy
    init: true
    restart: unless-stopped

volumes:
  database:
  cache:
