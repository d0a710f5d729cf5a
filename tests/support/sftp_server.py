"""`python sftp_server.py PORT FOLDER`: paramiko's SFTP server over one local folder."""

import os
import socket
import sys
import threading

import paramiko
from paramiko import SFTP_OK, SFTPAttributes


class Login(paramiko.ServerInterface):
    def check_auth_password(self, username, password):
        is_right = (username, password) == ("test", "dummy-password")
        return paramiko.AUTH_SUCCESSFUL if is_right else paramiko.AUTH_FAILED

    def check_channel_request(self, kind, chanid):
        return paramiko.OPEN_SUCCEEDED


def request(operation, above_too=False):
    """`above_too` lets a client look at the folders that lead to the served one."""

    def answer(self, path, *arguments):
        name = os.path.normpath(path)
        leads_there = above_too and FOLDER.startswith(name.rstrip("/") + "/")
        if not (leads_there or f"{name}/".startswith(f"{FOLDER}/")):
            return paramiko.SFTP_PERMISSION_DENIED
        try:
            result = operation(path, *arguments)
        except OSError as error:
            return paramiko.SFTPServer.convert_errno(error.errno)
        return SFTP_OK if result is None else result

    return answer


def open_file(path, flags, attributes):
    handle = paramiko.SFTPHandle(flags)
    mode = "wb" if flags & (os.O_WRONLY | os.O_RDWR) else "rb"
    handle.readfile = handle.writefile = os.fdopen(os.open(path, flags, 0o666), mode)
    return handle


def list_folder(path):
    return [SFTPAttributes.from_stat(os.lstat(entry), entry.name) for entry in os.scandir(path)]


class Files(paramiko.SFTPServerInterface):
    open = request(open_file)
    list_folder = request(list_folder)
    stat = request(lambda path: SFTPAttributes.from_stat(os.stat(path)), above_too=True)
    lstat = request(lambda path: SFTPAttributes.from_stat(os.lstat(path)), above_too=True)
    readlink = request(os.readlink)
    remove = request(os.remove)
    posix_rename = request(os.replace)
    mkdir = request(lambda path, attributes: os.mkdir(path))
    rmdir = request(os.rmdir)


if __name__ == "__main__":
    FOLDER = sys.argv[2]
    key = paramiko.ECDSAKey.from_private_key_file(f"{FOLDER}/host_key")
    with socket.create_server(("127.0.0.1", int(sys.argv[1]))) as listener:
        while True:
            connection, _ = listener.accept()
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            transport = paramiko.Transport(connection)
            transport.add_server_key(key)
            transport.set_subsystem_handler("sftp", paramiko.SFTPServer, Files)
            transport.start_server(threading.Event(), Login())
