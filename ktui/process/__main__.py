"""The entry point of a supervised child that starts as a new Python program."""

import socket
import sys

from ktui.process.child import serve

if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2]), role=sys.argv[3])
