talus_test(server talus_server)
