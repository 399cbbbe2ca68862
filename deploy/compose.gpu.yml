# docker compose -f docker-compose.yml -f deploy/compose.gpu.yml up --build
# Each container runs one worker on every GPU.
services:
  worker:
    command: python -m study.launch --device cuda ${STUDY_ARGS:---n-trials 200}
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
