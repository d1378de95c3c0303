"""Prints a namespace's forecast over gRPC, with the messages that the service itself describes.

pip install grpcio grpcio-reflection
python predict.py 127.0.0.1:50051 shop
"""

import os
import sys

import grpc
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)


def main(server: str, namespace: str) -> None:
    token = os.environ.get("TIDEMARK_TOKEN")
    with grpc.insecure_channel(server) as channel:
        pool = DescriptorPool(ProtoReflectionDescriptorDatabase(channel))
        request = GetMessageClass(pool.FindMessageTypeByName("tidemark.v1.PredictRequest"))
        response = GetMessageClass(pool.FindMessageTypeByName("tidemark.v1.PredictResponse"))
        predict = channel.unary_unary(
            "/tidemark.v1.PredictionService/Predict",
            request_serializer=request.SerializeToString,
            response_deserializer=response.FromString,
        )
        metadata = (("authorization", f"Bearer {token}"),) if token else ()
        answer = predict(request(namespace=namespace), timeout=5, metadata=metadata)
    print(f"{namespace}: bound {answer.cpu.bound:.2f}, quota {answer.cpu.quota:g}, ratio {answer.cpu.ratio:g}")


if __name__ == "__main__":
    main(*sys.argv[1:])
