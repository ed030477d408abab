talus_test(tokenizer talus_text)

# Driven by tests/python/test_tokenizer.py.
add_executable(tokenizer_driver driver.cpp)
set_target_properties(tokenizer_driver PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
target_compile_options(tokenizer_driver PRIVATE -O0)
target_link_libraries(tokenizer_driver PRIVATE talus_text)
