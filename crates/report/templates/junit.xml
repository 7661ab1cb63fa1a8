<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="veronnx">
{% for results in suites %}
  {% set failures = results|selectattr("category", "eq", "failed")|list %}
  {% set error_count = failures|selectattr("status", "eq", "inconclusive")|list|length %}
  {% set pass_count = results|selectattr("category", "eq", "passed")|list|length %}
  {% set suite = results[0].backend or "not recorded" %}
  <testsuite name="{{ suite }}" tests="{{ results|length }}" failures="{{ failures|length - error_count }}" errors="{{ error_count }}" skipped="{{ results|length - failures|length - pass_count }}">
  {% for result in results %}
    {% set lines = ([result.cause, result.expectation_reason] + result.conclusions)|select|list %}
    <testcase classname="{{ suite }}" name="{{ result.scenario }}{{ " (unoptimised)" if result.backend and not result.optimized }}" time="{{ "%.6f"|format((result.load_seconds or 0) + (result.run_seconds or 0)) }}">
    {% if result.category == "failed" %}
      {% set tag = "error" if result.status == "inconclusive" else "failure" %}
      <{{ tag }} type="{{ result.status }}" message="{{ lines|join("; ") }}">{{ lines|join("\n") }}</{{ tag }}>
    {% elif result.category != "passed" %}
      <skipped message="{{ lines|join("; ") }}"/>
    {% endif %}
    {% if result.coverage %}
      <system-out>{{ result.coverage }}</system-out>
    {% endif %}
    </testcase>
  {% endfor %}
  </testsuite>
{% endfor %}
</testsuites>
