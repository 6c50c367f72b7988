import { type Fact, stated } from '../../fact.js'
import type { WorkloadContainer } from '../../workload.js'
import { canonical, layersIn, type Property, type PropertyLayer } from './documents.js'
import { variableKey } from './settings.js'

const JVM_OPTIONS = ['JAVA_TOOL_OPTIONS', 'JDK_JAVA_OPTIONS', 'JAVA_OPTS', 'JAVA_OPTIONS', 'JVM_OPTS', '_JAVA_OPTIONS']

/**
 * Returns the layers that override every file, lowest first: variables, inline JSON, system properties and arguments.
 */
export function overridesOf({ env, command }: WorkloadContainer): PropertyLayer[] {
  const variables = new Map([...env].map(([key, text]) => [variableKey(key), { key, text }]))
  const json = env.get('SPRING_APPLICATION_JSON')
  const lines = [command?.entrypoint, command?.args].map((part) => part && stated(part.words.join(' '), part.at))
  return [
    { properties: variables, isEnvironment: true },
    ...(json?.how === 'stated' ? layersIn({ name: 'inline.json', text: json.value, at: json.at }) : []),
    flagsIn([...JVM_OPTIONS.map((name) => env.get(name)), ...lines], '-D'),
    flagsIn(lines, '--'),
  ]
}

function flagsIn(lines: (Fact<string> | undefined)[], prefix: string): PropertyLayer {
  const properties = new Map<string, Property>()
  for (const line of lines) {
    if (line?.how !== 'stated') continue
    for (const word of line.value.replace(/["']/g, '').split(/\s+/)) {
      const equals = word.indexOf('=')
      if (!word.startsWith(prefix) || equals === -1) continue
      const key = word.slice(prefix.length, equals)
      // A shell would expand $NAME from the same variables that Spring reads, so the reference becomes a Spring
      // placeholder.
      const value = word
        .slice(equals + 1)
        .replace(/\$(\w+)/g, (_, name) => `\${${name}}`)
        .replaceAll(':-', ':')
      properties.set(canonical(key), { key, text: stated(value, line.at) })
    }
  }
  return { properties }
}
