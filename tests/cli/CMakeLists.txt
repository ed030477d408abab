talus_test(cli talus_cli)
