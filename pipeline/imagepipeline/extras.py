"""Which of the package's extras installs each optional module."""

EXTRAS = {
    "apache_beam": "beam",
    "cv2": "beam",
    "keras": "train",
    "tensorflow": "train",
    "openvino": "serve",
    "prometheus_client": "serve",
    "starlette": "serve",
    "uvicorn": "serve",
    "skein": "yarn",
    "tf_yarn": "yarn",
    "ray": "ray",
}
