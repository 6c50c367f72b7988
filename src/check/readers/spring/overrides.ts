import { type Fact, stated } from '../../fact.js'
import type { Repository } from '../../files/repository.js'
import type { Container } from '../../workload.js'
import { parseDockerfile } from '../dockerfile.js'
import { canonical, type Layer, layersIn, type Property } from './documents.js'
import { variableKey } from './settings.js'

const JVM_OPTIONS = ['JAVA_TOOL_OPTIONS', 'JDK_JAVA_OPTIONS', 'JAVA_OPTS', 'JAVA_OPTIONS', 'JVM_OPTS', '_JAVA_OPTIONS']

/** What the container sets over every file: variables, then inline JSON, system properties and arguments. */
export function overridesOf(container: Container, repository: Repository): Layer[] {
  const { env } = container
  const variables = new Map([...env].map(([key, text]) => [variableKey(key), { key, text }]))
  const json = env.get('SPRING_APPLICATION_JSON')
  const command = commandOf(container, repository)
  return [
    { properties: variables, isEnvironment: true },
    ...(json?.how === 'stated' ? layersIn({ name: 'inline.json', text: json.value, at: json.at }) : []),
    flagsIn([...JVM_OPTIONS.map((name) => env.get(name)), ...command], '-D'),
    flagsIn(command, '--'),
  ]
}

/** The manifest's command and arguments, else those of the Dockerfile at which the signal's path starts. */
function commandOf({ entrypoint, args, signalPath, build }: Container, repository: Repository): Fact<string>[] {
  const file = build?.dockerfile ?? signalPath?.find(({ at }) => /(docker|container)file/i.test(at.file))?.at.file
  const stages = file && !entrypoint ? parseDockerfile(file, repository.read(file) ?? '') : []
  const stage = build?.target ? stages.find(({ name }) => name === build.target?.toLowerCase()) : stages.at(-1)
  const given = (fact: Container['args']) => fact?.at && { words: fact.value ?? [], at: fact.at }
  const parts = [given(entrypoint) ?? stage?.entrypoint, given(args) ?? stage?.cmd]
  return parts.flatMap((part) => (part ? stated(part.words.join(' '), part.at) : []))
}

function flagsIn(lines: (Fact<string> | undefined)[], prefix: string): Layer {
  const properties = new Map<string, Property>()
  for (const line of lines) {
    if (line?.how !== 'stated') continue
    for (const word of line.value.replace(/["']/g, '').split(/\s+/)) {
      const equals = word.indexOf('=')
      if (!word.startsWith(prefix) || equals === -1) continue
      const key = word.slice(prefix.length, equals)
      // A shell would expand $NAME, from the same variables.
      const value = word
        .slice(equals + 1)
        .replace(/\$(\w+)/g, (_, name) => `\${${name}}`)
        .replaceAll(':-', ':')
      properties.set(canonical(key), { key, text: stated(value, line.at) })
    }
  }
  return { properties }
}
