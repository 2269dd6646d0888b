import { AppBar } from "../shared/AppBar";
import { apiUrl } from "../shared/api";
import { Banner } from "../shared/surfaces";
import { PASSWORD } from "./Account";
import { call, session, useFetched } from "./api";
import { Form, Input, useDraft } from "./forms";
import type { Session, SignInWays } from "./types";
import { Heading } from "./widgets";

/** Why single sign-on failed. The hub writes it into the page with which it answers the provider's redirect. */
export const problem = document.querySelector<HTMLMetaElement>("meta[name=sign-in-problem]")?.content;
// That address holds a used code, and a reload would only complain of it.
if (problem) history.replaceState(null, "", "/");

export function SignIn() {
  const sso = useFetched<SignInWays>("sign-in").data?.sso;
  const [draft, bind] = useDraft({ name: "", password: "" });
  const signIn = async () => {
    session.value = await call<Session>("POST", "session", draft);
    if (problem) location.reload();
  };
  return (
    <>
      <AppBar tabs={[]} />
      <main class="sign-in panel">
        <Heading title="Sign in" />
        {problem && <Banner level="error">{problem}</Banner>}
        {sso && (
          <>
            <a class="button primary" href={apiUrl(sso.url, { next: `/${location.search}${location.hash}` })}>
              Continue with {sso.label}
            </a>
            <p class="or muted">or with an account of this hub</p>
          </>
        )}
        <Form action="Sign in" onSubmit={signIn}>
          <Input label="User name" autocomplete="username" required autofocus {...bind("name")} />
          <Input label="Password" {...PASSWORD} {...bind("password")} />
        </Form>
      </main>
    </>
  );
}
