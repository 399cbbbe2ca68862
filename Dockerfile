FROM python:3.15-slim

# torch compiles the training step with g++.
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml constraints.txt README.md /src/
COPY objectives /src/objectives
COPY storage /src/storage
COPY study /src/study
RUN pip install --no-cache-dir --constraint /src/constraints.txt /src

RUN useradd --create-home --uid 1000 study && install -d -o study /home/study/.cache
USER study
WORKDIR /home/study
CMD ["python", "-m", "study.launch", "--n-trials", "200"]
