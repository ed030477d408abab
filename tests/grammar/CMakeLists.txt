# Driven by tests/python/grammars.py.
add_executable(grammar_driver driver.cpp)
set_target_properties(grammar_driver PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
target_compile_options(grammar_driver PRIVATE -O0)
target_link_libraries(grammar_driver PRIVATE talus_grammar)
