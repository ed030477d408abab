talus_test(engine talus_engine xgrammar)
