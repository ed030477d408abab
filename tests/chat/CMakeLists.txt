# Driven by tests/python/test_chat_template.py.
add_executable(render_template render_template.cpp)
set_target_properties(render_template PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
target_compile_options(render_template PRIVATE -O0)
target_link_libraries(render_template PRIVATE talus_text)

talus_test(chat talus_text)
