// Finds the secrets in what the drill was given. A service may log a value whole, or only a part that it has parsed.
import { unescape as unescapeUrl } from 'node:querystring'
import { ID } from '../plan.js'
import type { Secret } from './redactor.js'

/** Redacting a shorter value wherever it stands would garble the text around it. */
const MIN_LENGTH = 4
/** A word or number this long is unlikely to stand in a text by chance. */
const MIN_DISTINCT_LENGTH = 8
const CREDENTIAL_NAME =
  /pass(?:word|wd|phrase|\b|_)|pwd?\b|salt|secret|token|key\b|auth(?!or\b)|cookie|credential|session|signature|\b(?:pin|otp|sig)\b/i
/** Matches the names of secrets in the drill's own environment, which has too many variables to redact them all. */
const CREDENTIAL_VARIABLE = /(?:PASSWORD|SECRET|TOKEN|_KEY)$/
const COMMON_WORDS = new Set(
  `true false null none undefined auto default enabled disabled production development staging test local localhost
  127.0.0.1 0.0.0.0 trace debug info warn warning error json text utf-8 gzip deflate no-cache http https bearer basic
  token password admin root user postgres postgresql mysql redis node python java ready live health server worker
  shutdown lameduck`.split(/\s+/),
)
/** Matches a small number, a duration or a media type. */
const COMMON_SHAPE = /^(?:\d{1,3}|\d+(?:\.\d+)?(?:ms|s|m|h)|(?:application|text|\*)\/[\w.+*-]+(?:; ?charset=[\w-]+)?)$/i
const URL_IN_TEXT = /:\/\/[^\s"']+/g
/** Matches a setting such as `PGPASSWORD=x`, `--token x` or `-H 'Authorization: Bearer x'`. */
const SETTING_IN_COMMAND =
  /(?=(?<![\w-])(?:(--[\w-]+) +(?!-)|([\w-]+)"?(?:=|: ?))(?:(?:Bearer|Basic) )?(?:"([^"]+)"|'([^']+)'|([^\s"';&|]+)))/g

const isCommon = (value: string) => COMMON_WORDS.has(value.toLowerCase()) || COMMON_SHAPE.test(value)
const isDistinct = (value: string) => value.length >= MIN_DISTINCT_LENGTH || (/\d/.test(value) && /[a-z]/i.test(value))

/**
 * Returns the forms of one value to redact. Unless the value is known to be a `credential`, it is redacted everywhere
 * only if it could not be ordinary text.
 */
function inValue(name: string, whole: string, credential = CREDENTIAL_NAME.test(name)): Secret[] {
  const pieces = whole.split(ID).filter((piece) => /[\p{L}\d]/u.test(piece) || (credential && piece === whole))
  return pieces.filter(Boolean).flatMap((value): Secret[] => {
    if (value.length >= MIN_LENGTH && !isCommon(value) && (credential || isDistinct(value))) {
      const encoded = (['base64', 'base64url'] as const).map((encoding) => Buffer.from(value).toString(encoding))
      return [value, ...encoded].map((form) => ({ value: form }))
    }
    return name && (credential || !isCommon(value)) ? [{ value, onlyAfter: name }] : []
  })
}

/** Finds a value and its parts: the fields of JSON, credentials in URLs, `name=value` pairs, and long words. */
export function inSetting(name: string, value: string): Secret[] {
  const pairs = [...value.matchAll(/(?<![\w.%[\]-])([\w.%[\]-]+)="?([^\s;,&"]+)/g)]
  const words = value.split(/[\s;,"'<>]+/).filter((word) => word !== value && !word.includes('='))
  return [
    ...inValue(name, value),
    ...inUrls(value),
    ...(inJson(name, value) ?? [
      ...pairs.flatMap(([, key = '', part = '']) => inEncodedValue(key, part)),
      // A sentence has long words too, so a word needs more than lower-case letters.
      ...words.filter((word) => /.[A-Z\d]/.test(word)).flatMap((word) => inValue('', word)),
    ]),
  ]
}

export function inBody(body: string): Secret[] {
  return [...inValue('', body, true), ...inSetting('', body)]
}

export function inHeader(name: string, value: string): Secret[] {
  if (isCommon(value)) return inValue(name, value)
  const basic = /^Basic +(\S+)$/i.exec(value)?.[1]
  const parts = value.split(/[\s;,]+/).map((part) => part.replace(/^[\w.-]+=(?=[^=])/, '').replaceAll('"', ''))
  return [
    ...inValue(name, value, true),
    ...inSetting(name, value),
    ...parts.flatMap((part) => inValue(name, part, CREDENTIAL_NAME.test(name))),
    ...(basic ? inUserPart(Buffer.from(basic, 'base64').toString()) : []),
  ]
}

export function inQuery(url: string): Secret[] {
  const query = /\?([^#]*)/.exec(url)?.[1] ?? ''
  return query.split('&').flatMap((pair) => {
    const [, name = '', value = ''] = /^(?:([^=]*)=(?!=*$))?(.*)$/s.exec(pair) ?? []
    return name ? inEncodedValue(name, value) : inValue('', value, true)
  })
}

/** Finds only the credentials in a command, since a report is of little use without the rest of the command. */
export function inCommand(command: string): Secret[] {
  const settings = [...command.matchAll(SETTING_IN_COMMAND)].flatMap(([, flag, key, ...values]) => {
    const name = flag ?? key ?? ''
    const value = values.find(Boolean) ?? ''
    return CREDENTIAL_NAME.test(name) && !value.startsWith('$') ? inValue(name, value) : []
  })
  return [...inUrls(command), ...settings]
}

export function inInheritedVariable(name: string, value: string): Secret[] {
  return CREDENTIAL_VARIABLE.test(name) && value.length >= MIN_DISTINCT_LENGTH ? inValue(name, value) : []
}

function inEncodedValue(name: string, value: string): Secret[] {
  return [...new Set([value, unescapeUrl(value)])].flatMap((form) => inValue(name, form))
}

function inUrls(text: string): Secret[] {
  return (text.match(URL_IN_TEXT) ?? []).flatMap((url) => {
    const user = /^:\/\/([^/?#]+)@/.exec(url)?.[1]
    return [...(user ? inUserPart(unescapeUrl(user)) : []), ...inQuery(url)]
  })
}

function inUserPart(userPart: string): Secret[] {
  const [user = '', ...password] = userPart.split(':')
  return [...inValue('', userPart), ...inValue('user', user), ...inValue('password', password.join(':'))]
}

/** Returns undefined if the text is not a JSON object or array. */
function inJson(name: string, text: string): Secret[] | undefined {
  if (!/^\s*[{[]/.test(text)) return undefined
  const inField = (key: string, value: unknown): Secret[] => {
    if (Array.isArray(value)) return value.flatMap((item) => inField(key, item))
    if (typeof value !== 'object' || value === null) return inSetting(key, String(value))
    return Object.entries(value).flatMap(([inner, item]) => inField(inner, item))
  }
  try {
    return inField(name, JSON.parse(text))
  } catch {
    return undefined
  }
}
