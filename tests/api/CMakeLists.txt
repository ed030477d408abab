talus_test(api talus_api)
