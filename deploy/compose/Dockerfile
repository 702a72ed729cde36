FROM python:3.11-slim
COPY . /src
RUN pip install --no-cache-dir --constraint /src/requirements.txt /src && rm -r /src \
    && useradd --system --create-home --home-dir /var/lib/fairhour fairhour
USER fairhour
WORKDIR /var/lib/fairhour
