from kfp_sagemaker.authoring.run.visit import or_reason
from kfp_sagemaker.core.errors import InputError


def test_of_several_faults_the_first_is_the_reason():
    def look():
        raise InputError("role: it is missing.", "image: it is missing.")

    assert or_reason(look) == "what it read and made cannot be checked (role: it is missing)"
