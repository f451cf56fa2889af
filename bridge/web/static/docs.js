// The API's reference, from its OpenAPI description.

import { h } from "./dom.js";
import { code, heading, link, muted, panel, table } from "./parts.js";

const { paths, components } = await (await fetch("openapi.json")).json();

const prose = (text = "") => text.split("`").map((part, index) => (index % 2 ? code(part) : part));
const note = (...content) => h("p", { class: "note" }, content);
const either = (choices) => choices.map((choice, index) => [index > 0 && " or ", choice]);
const literal = (value) => code(JSON.stringify(value));
const jsonOf = (message) => message?.content?.["application/json"]?.schema;

function type(schema) {
  if (schema.$ref) {
    const name = schema.$ref.split("/").pop();
    return link(`#${name}`, name);
  }
  if (schema.anyOf) return either(schema.anyOf.map(type));
  if (schema.enum) return either(schema.enum.map(literal));
  if (schema.items) return ["list of ", type(schema.items)];
  return schema.format ?? schema.type ?? "any";
}

const fields = (list) => list.length > 0 && table(list, (field) => field.name, [
  ["Name", (field) => [code(field.name), field.in && muted(` in the ${field.in}`)], "name"],
  ["Type", ({ schema }) => [type(schema), h("small", {}, prose(schema.description))]],
  ["Default", ({ required, schema }) => (required ? muted("required") : "default" in schema && literal(schema.default)), "number"],
]);

function operation(path, [method, { description, parameters = [], requestBody, responses }]) {
  const [status, answer] = Object.entries(responses).find(([status]) => status.startsWith("2"));
  return panel(`${method.toUpperCase()} ${path}`,
    description && note(prose(description)),
    note(requestBody && ["Takes ", type(jsonOf(requestBody)), ". "], `Answers ${status}`, jsonOf(answer) && [" with ", type(jsonOf(answer))], "."),
    fields(parameters));
}

function shape([id, schema]) {
  const { description, properties = {}, required = [] } = schema;
  return h("div", { id }, panel(id,
    description && note(prose(description)),
    schema.enum && note(type(schema)),
    fields(Object.entries(properties).map(([name, schema]) => ({ name, schema, required: required.includes(name) })))));
}

document.querySelector("main").append(
  heading("Calls"),
  ...Object.entries(paths).flatMap(([path, methods]) => Object.entries(methods).map((each) => operation(path, each))),
  heading("Bodies"),
  ...Object.entries(components.schemas).map(shape),
);
